// Runs the file `samples` through a model exported as `model`, and writes `predictions`:
// for each prediction, the sample count, the label index and the scores, all as floats.
// On the emulated Cortex-M4 it also prints the instruction counts and the stack depth.
#include <stdint.h>
#include <stdio.h>

#include "model.h"

static model_state state;

#ifdef __arm__
#define REGISTER(address) (*(volatile uint32_t *)(address))
enum { INSTRUCTIONS_PER_TICK = 40, WATERMARK_WORDS = 1024, WATERMARK = 0x5AFEC0DE };

void _start(void);

static void reset(void) {
  REGISTER(0xE000ED88) |= 0xF << 20;  // the FPU
  REGISTER(0xE000E014) = 0xFFFFFF;    // SysTick counts down from here
  REGISTER(0xE000E010) = 5;
  _start();
}

__attribute__((used, section(".vectors"))) static const struct {
  uint32_t stack;
  void (*reset)(void);
} vectors = {0x20400000, reset};

static unsigned long long total;
static unsigned long max_cost, max_depth;

static unsigned long read_timer(void) { return (0xFFFFFF - REGISTER(0xE000E018)) << 8; }

static bool push_sample(const float *sample) {
  volatile uint32_t *stack;
  __asm__ volatile("mov %0, sp" : "=r"(stack));
  for (int i = 1; i <= WATERMARK_WORDS; i++) stack[-i] = WATERMARK;
  const unsigned long start = read_timer();
  const bool ready = model_push(&state, sample);
  const unsigned long cost = ((read_timer() - start) >> 8) * INSTRUCTIONS_PER_TICK;
  unsigned long depth = WATERMARK_WORDS;
  while (depth > max_depth && *(stack - depth) == WATERMARK) depth--;
  max_depth = depth, total += cost, max_cost = cost > max_cost ? cost : max_cost;
  return ready;
}

static void print_costs(unsigned long ticks) {
  printf("%.0f %lu %lu %lu\n", (double)total, max_cost,
         (ticks >> 8) * INSTRUCTIONS_PER_TICK, 4 * max_depth);
}
#else
#define read_timer NULL
#define push_sample(sample) model_push(&state, sample)
#define print_costs(ticks)
#endif

int main(void) {
  unsigned long ticks = 0;
  FILE *samples = fopen("samples", "rb"), *predictions = fopen("predictions", "wb");
  if (!samples || !predictions || !model_self_test(&state, read_timer, &ticks)) return 1;
  float sample[MODEL_CHANNELS];
  for (long count = 1; fread(sample, sizeof sample, 1, samples); count++) {
    if (!push_sample(sample)) continue;
    const float header[] = {(float)count, (float)state.label};
    fwrite(header, sizeof header, 1, predictions);
    fwrite(state.scores, sizeof state.scores, 1, predictions);
  }
  printf("%u ", (unsigned)sizeof state);
  print_costs(ticks);
  return fclose(samples) || fclose(predictions);
}
