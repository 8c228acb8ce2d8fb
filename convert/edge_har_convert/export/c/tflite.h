// $notice
//
// The model for TFLite Micro, in $precision. ../../src/$name.h says which samples it expects.
// Inputs and outputs share the arena, so keep the states in buffers of your own, zero at first.
// Every $hop samples:
//   1. Copy the latest $step_size samples to INPUT, and each buffer to its STATE. Invoke.
//   2. Read SCORES, and copy each NEXT_STATE to its buffer.
// A stream begins with $lead_in samples of zero. Ignore the scores of its first $warmup_hops invocations.
#pragma once

extern const unsigned char ${name}_tflite[$size];

// As measured with the reference kernels on a 64-bit computer.
$arena

// Indices of the interpreter's inputs and outputs. Where there is a STRANGENESS, with a value for
// each label, the motion is unknown if the top label's is above zero.
$indices

// For a tflite::MicroMutableOpResolver<${NAME}_TFLITE_OPERATORS>.
constexpr int ${NAME}_TFLITE_OPERATORS = $operator_count;
template <class Resolver>
void ${name}_add_operators(Resolver &resolver) {
$operators
}
