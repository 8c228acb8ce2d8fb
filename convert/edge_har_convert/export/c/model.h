// $notice
//
// Push $rate samples a second, evenly spaced. Each is these readings in this order, in these
// units, and otherwise unscaled:
$channels
// Orient the axes as in training. Scores come after $window samples, then every $hop.
#ifndef ${NAME}_H
#define ${NAME}_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ${NAME}_RATE $rate_float  // in Hz
#define ${NAME}_WINDOW $window
#define ${NAME}_HOP $hop
#define ${NAME}_CHANNELS $channel_count
#define ${NAME}_LABELS $label_count
#define ${NAME}_UNSURE (-1)

extern const char *const ${name}_labels[${NAME}_LABELS];
extern const char *const ${name}_channels[${NAME}_CHANNELS];
extern const char *const ${name}_units[${NAME}_CHANNELS];

// One stream. It holds no pointer, so it can be copied, or kept through deep sleep.
typedef struct {
  float scores[${NAME}_LABELS];  // the latest window's probability for each label
  int label;  // the best score's index, or ${NAME}_UNSURE for rest and for unknown motion
  // The rest is private.
  int sample_count, warmup_hops;
  float strangeness[${NAME}_LABELS], memory[$floats];
} ${name}_state;

// Call it before the first sample, and again after any gap.
void ${name}_init(${name}_state *state);

// True when `scores` and `label` are new. A sample with NaN or infinity counts as a gap.
bool ${name}_push(${name}_state *state, const float sample[${NAME}_CHANNELS]);

// True if a known signal gives the known scores. It leaves `state` reset.
// `timer` and `ticks` may be NULL. Given a timer that counts up, such as Arduino's `micros`,
// `ticks` gets the duration of the push that computed the scores. The others only store a sample.
bool ${name}_self_test(${name}_state *state, unsigned long (*timer)(void), unsigned long *ticks);

#ifdef __cplusplus
}
#endif
#endif
