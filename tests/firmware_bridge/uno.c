// An Uno in simavr: `uno FIRMWARE.elf SECONDS`. The stock command garbles binary serial output.
//
// Serial goes to stdout. From half a second on, stdin goes to Serial, one byte per millisecond.
// A0 rises by 1 V per second; A1 and A2 hold 1.65 V and 1.98 V. The LED is reported on stderr.
#include <simavr/avr_adc.h>
#include <simavr/avr_ioport.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_elf.h>
#include <stdio.h>
#include <stdlib.h>

static void write_serial(avr_irq_t *irq, uint32_t value, void *file) { fputc(value, file); }
static void report_led(avr_irq_t *irq, uint32_t value, void *file) { fprintf(file, "led %u\n", value); }
static void discard_log(avr_t *avr, const int level, const char *format, va_list arguments) {}

int main(int argc, char **argv) {
  static elf_firmware_t firmware;
  avr_global_logger_set(discard_log);
  if (argc != 3 || elf_read_firmware(argv[1], &firmware)) return 2;
  avr_t *avr = avr_make_mcu_by_name("atmega328p");
  avr_init(avr);
  avr_load_firmware(avr, &firmware);
  avr->frequency = 16000000;
  avr->vcc = avr->avcc = avr->aref = 5000;

  uint32_t no_flags = 0;  // neither echo the port nor sleep while it is polled
  avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &no_flags);
  avr_irq_t *uart = avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), 0);
  avr_irq_t *adc = avr_io_getirq(avr, AVR_IOCTL_ADC_GETIRQ, ADC_IRQ_ADC0);
  avr_irq_register_notify(uart + UART_IRQ_OUTPUT, write_serial, stdout);
  avr_irq_register_notify(avr_io_getirq(avr, AVR_IOCTL_IOPORT_GETIRQ('B'), 5), report_led, stderr);
  avr_raise_irq(adc + 1, 1650);
  avr_raise_irq(adc + 2, 1980);

  for (int millis = 0; millis < atof(argv[2]) * 1000; millis++) {
    avr_raise_irq(adc, millis);
    const int next = millis < 500 ? EOF : getchar();
    if (next != EOF) avr_raise_irq(uart + UART_IRQ_INPUT, next);
    while (avr->cycle < (millis + 1) * 16000ULL)
      if (avr_run(avr) == cpu_Crashed) return 1;
  }
  return 0;
}
