"""The Arduino library, compiled for the Uno and run in simavr."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import firmware_bridge
from firmware_bridge.decoder import Decoder
from firmware_bridge.protocol import encode_activity, encode_frame

LIBRARY = Path(firmware_bridge.__file__).parent / "arduino" / "EdgeHar"
EXAMPLE = LIBRARY / "examples" / "AnalogAccelerometer" / "AnalogAccelerometer.ino"
ARDUINO = Path("/usr/share/arduino/hardware/arduino/avr")
CORE = ARDUINO / "cores" / "arduino"
FLAGS = ["-mmcu=atmega328p", "-DF_CPU=16000000L", "-DDECIMAL_DIG=9", "-Os", "-flto"]
FLAGS += ["-std=gnu++11", f"-I{CORE}", f"-I{ARDUINO}/variants/standard", f"-I{LIBRARY}/src"]


@pytest.fixture(scope="module")
def simulate_uno(tool, tmp_path_factory):
    """Return a function that runs a sketch, and returns its serial output and LED states."""
    directory = tmp_path_factory.mktemp("uno")

    def run_command(*command, **options):
        result = subprocess.run(command, cwd=directory, capture_output=True, **options)
        assert result.returncode == 0, result.stderr.decode()
        return result

    tool("simavr")
    avr_gcc = tool("avr-gcc")
    run_command(tool("cc"), Path(__file__).with_name("uno.c"), "-lsimavr", "-o", "uno")
    run_command(avr_gcc, *FLAGS, "-c", *CORE.glob("*.c"), *CORE.glob("*.cpp"))
    strict = [*FLAGS, "-Wall", "-Wextra", "-Werror"]

    def run_sketch(source, seconds, sent=b""):
        (directory / "sketch.cpp").write_text(source)
        sources = ["sketch.cpp", LIBRARY / "src" / "EdgeHar.cpp", *directory.glob("*.o")]
        run_command(avr_gcc, *strict, *sources, "-o", "sketch.elf")
        result = run_command(directory / "uno", "sketch.elf", str(seconds), input=sent)
        return result.stdout, [int(word) for word in result.stderr.split()[1::2]]

    return run_sketch


def test_example_sketch_streams_analog_inputs(simulate_uno, caplog):
    decoder = Decoder()
    (chunk,) = decoder.feed(simulate_uno(EXAMPLE.read_text(), 2.05)[0])
    assert chunk.layout.names == ("acc_x", "acc_y", "acc_z")
    assert (chunk.layout.units, chunk.layout.rate) == (("g",) * 3, 50)
    volts = np.arange(100) / 50
    expected = np.stack([(volts - 1.65) / 0.33, np.zeros(100), np.ones(100)], axis=1)
    np.testing.assert_allclose(chunk.values, expected, atol=0.04)
    assert (decoder.rejected, chunk.gap, caplog.text) == (0, False, "")


def test_host_connecting_mid_stream_synchronizes_on_next_hello_frame(simulate_uno):
    (chunk,) = Decoder().feed(simulate_uno(EXAMPLE.read_text(), 2.05)[0][100:])
    assert 45 <= len(chunk.values) <= 50


def test_example_sketch_ignores_corrupt_activity_frames(simulate_uno):
    led_on, unsure, other = (encode_frame(encode_activity(index, 0.9)) for index in (1, None, 0))
    corrupt = other[:-2] + bytes([other[-2] ^ 1, 0])
    sent = led_on + corrupt + b"noise" * 9 + led_on + unsure + led_on + other
    assert simulate_uno(EXAMPLE.read_text(), 0.7, sent)[1][-4:] == [1, 0, 1, 0]
    assert simulate_uno(EXAMPLE.read_text(), 0.7, led_on + corrupt)[1][-1] == 1


def test_full_frames_preserve_counts_and_stall_is_counted_as_loss(simulate_uno):
    sketch = """
    #include <EdgeHar.h>
    const EdgeHarChannel CHANNELS[] = {{"a", 1}, {"b", 1}, {"c", 1}, {"d", 1}, {"e", 1}};
    EdgeHar har(Serial, 300, CHANNELS, 5);
    int16_t n;
    void setup() { Serial.begin(1000000); har.begin(); }
    void loop() {
      if (!har.due()) return;
      const int16_t counts[] = {n, int16_t(n * 257u), 0, -32768, 32767};
      har.add(counts);
      if (++n == 100) delay(100);
    }
    """
    before, after = Decoder().feed(simulate_uno(sketch, 1)[0])
    values = np.concatenate([before.values, after.values])
    n = np.arange(len(values))
    np.testing.assert_array_equal(values[:, :2].T, [n, (n * 257).astype(np.int16)])
    assert (values[:, 2:] == [0, -32768, 32767]).all()
    assert (len(before.values), after.gap) == (100, False)
    assert after.lost_count == pytest.approx(30, abs=2)


def test_serial_print_output_decodes_as_text(simulate_uno):
    sketch = r"""
    #include <Arduino.h>
    const float ODD[] = {NAN, INFINITY, 1e20};
    int n;
    void setup() { Serial.begin(115200); Serial.println("Acceleration in g's\r\nX\tY\tZ"); }
    void loop() {
      if (n == 30) return;
      Serial.print(n / 4.0); Serial.print('\t');
      Serial.print(n % 10 == 5 ? ODD[n / 10] : -0.5); Serial.print('\t');
      Serial.println(1.0);
      n++;
    }
    """
    decoder = Decoder()
    (chunk,) = decoder.feed(simulate_uno(sketch, 0.5)[0])
    assert chunk.values.tolist() == [[n / 4, -0.5, 1] for n in range(30) if n % 10 != 5]
    assert (chunk.layout.units, decoder.rejected) == (("g",) * 3, 3)
