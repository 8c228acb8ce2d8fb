// $notice
#include "$name.h"

#include <stdint.h>

const char *const ${name}_labels[${NAME}_LABELS] = {$labels};
const char *const ${name}_channels[${NAME}_CHANNELS] = {$channel_names};
const char *const ${name}_units[${NAME}_CHANNELS] = {$units};

$kernels

$constants

// Runs the network on one hop of samples.
static void run_hop(${name}_state *state) {
  float *const m = state->memory;
$calls
}

void ${name}_init(${name}_state *state) {
  for (int i = 0; i < $floats; i++) state->memory[i] = 0;
  for (int i = 0; i < ${NAME}_LABELS; i++) state->scores[i] = state->strangeness[i] = 0;
  state->label = ${NAME}_UNSURE;
  state->sample_count = $lead_in;  // zeros that align windows with hops
  state->warmup_hops = $warmup_hops;
}

bool ${name}_push(${name}_state *state, const float sample[${NAME}_CHANNELS]) {
  static const bool is_rest[${NAME}_LABELS] = {$rest};
  float *const input = state->memory + $input_offset;
  for (int i = 0; i < ${NAME}_CHANNELS; i++) {
    const FloatBits reading = {sample[i]};  // a bit test, which -ffast-math cannot remove
    if ((reading.bits & 0x7F800000) == 0x7F800000) {
      ${name}_init(state);
      return false;
    }
    // A hop longer than the window skips samples.
    if (state->sample_count >= 0) input[state->sample_count * ${NAME}_CHANNELS + i] = reading.value;
  }
  if (++state->sample_count < $step_size) return false;
  state->sample_count -= ${NAME}_HOP;
  run_hop(state);
  if (state->warmup_hops > 0) {
    state->warmup_hops--;
    for (int i = 0; i < ${NAME}_LABELS; i++) state->scores[i] = 0;
    return false;
  }
  int best = 0;
  for (int i = 1; i < ${NAME}_LABELS; i++) best = state->scores[i] > state->scores[best] ? i : best;
  state->label = is_rest[best] || state->strangeness[best] > 0 ? ${NAME}_UNSURE : best;
  return true;
}

bool ${name}_self_test(${name}_state *state, unsigned long (*timer)(void), unsigned long *ticks) {
  static const float magnitudes[${NAME}_CHANNELS] = {$test_magnitudes};
  static const float expected[${NAME}_LABELS] = {$test_scores};
  bool passed = false;
  uint8_t noise = 0;
  ${name}_init(state);
  for (long n = 0; n < (long)${NAME}_WINDOW + ${NAME}_HOP; n++) {
    float sample[${NAME}_CHANNELS];
    for (int i = 0; i < ${NAME}_CHANNELS; i++) {
      noise = (uint8_t)(noise * 77 + 1);
      sample[i] = magnitudes[i] * (noise / 128.f - 0.5f);
    }
    const unsigned long start = timer ? timer() : 0;
    passed = ${name}_push(state, sample);
    if (timer && ticks) *ticks = timer() - start;
  }
  for (int i = 0; i < ${NAME}_LABELS; i++) {
    const float error = state->scores[i] - expected[i];
    passed = passed && (error < 0 ? -error : error) < 0.01f * expected[i] + 1e-5f;
  }
  ${name}_init(state);
  return passed;
}
