// The kernels of an exported model. They need no library, not even libm.
// An export copies only the paragraphs that its model uses, so none holds an empty line.

// The counts of two nested loops, and each operand's strides in them. A stride of zero broadcasts.
typedef struct {
  int rows, columns;
  int out_row, out_column, a_row, a_column, b_row, b_column;
} Strides;

// Weights come in blocks of eight outputs, as [block][input][8]: either int8 with a scale for
// each output, or float32. Outputs are clamped from `low` to `high`.
typedef struct {
  int inputs, outputs;
  float low, high;
  const float *bias, *scale, *float32;
  const int8_t *int8;
} Layer;

typedef union {
  float value;
  uint32_t bits;
} FloatBits;

// Computes e^x as 2^n e^r, where r is small enough for a short series.
static float compute_exp(float x) {
  x = x > -87 ? (x < 88 ? x : 88) : -87;
  const int32_t biased = (int32_t)(x * 1.442695f + 127.5f);
  const float n = (float)(biased - 127), r = x - n * 0.693359375f + n * 2.1219444e-4f;
  const FloatBits power = {.bits = (uint32_t)biased << 23};
  const float tail = 1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f)));
  return power.value * (1 + r * (1 + r * (0.5f + r * tail)));
}

// Computes ln x as ln(2^n m), with m within a factor of 1.42 of one.
static float compute_log(float x) {
  FloatBits m = {x};
  const int32_t n = (int32_t)((m.bits + 0x004AFB0D) >> 23) - 127;
  m.bits -= (uint32_t)n << 23;
  const float s = (m.value - 1) / (m.value + 1), q = s * s;
  return (float)n * 0.6931472f + 2 * s * (1 + q * (1 / 3.f + q * (1 / 5.f + q * (1 / 7.f))));
}

// Computes 1 / sqrt(x) by Newton's method, from an estimate that halves the exponent.
static float compute_rsqrt(float x) {
  FloatBits y = {x};
  y.bits = 0x5F3759DF - (y.bits >> 1);
  for (int i = 0; i < 3; i++) y.value *= 1.5f - 0.5f * x * y.value * y.value;
  return y.value;
}

// A kernel that sets each element of `out` to a formula of x, from `a`, and y, from `b`.
#define ELEMENTWISE(kernel, formula)                                                  \
  static void kernel(float *out, const float *a, const float *b, const Strides *w) {  \
    for (int row = 0; row < w->rows; row++) {                                         \
      float *to = out + row * w->out_row;                                             \
      const float *xs = a + row * w->a_row, *ys = b + row * w->b_row;                 \
      const int to_step = w->out_column, x_step = w->a_column, y_step = w->b_column;  \
      for (int left = w->columns;; to += to_step, xs += x_step, ys += y_step) {       \
        const float x = *xs, y = *ys;                                                 \
        (void)y;                                                                      \
        *to = formula;                                                                \
        if (--left == 0) break;                                                       \
      }                                                                               \
    }                                                                                 \
  }

ELEMENTWISE(op_copy, x)
ELEMENTWISE(op_add, x + y)
ELEMENTWISE(op_sub, x - y)
ELEMENTWISE(op_mul, x * y)
ELEMENTWISE(op_div, x / y)
ELEMENTWISE(op_mul_add, *to + x * y)
ELEMENTWISE(op_maximum, x > y ? x : y)
ELEMENTWISE(op_minimum, x < y ? x : y)
ELEMENTWISE(op_abs, x < 0 ? -x : x)
ELEMENTWISE(op_square, x * x)
ELEMENTWISE(op_sqrt, x > 0 ? x * compute_rsqrt(x) : 0)
ELEMENTWISE(op_rsqrt, compute_rsqrt(x))
ELEMENTWISE(op_exp, compute_exp(x))
ELEMENTWISE(op_log, compute_log(x))
ELEMENTWISE(op_logistic, 1 / (1 + compute_exp(-x)))
ELEMENTWISE(op_tanh, 1 - 2 / (1 + compute_exp(2 * x)))
ELEMENTWISE(op_relu, x > 0 ? x : 0)
ELEMENTWISE(op_relu6, x > 0 ? (x < 6 ? x : 6) : 0)
ELEMENTWISE(op_leaky_relu, x > 0 ? x : x * y)
ELEMENTWISE(op_elu, x > 0 ? x : compute_exp(x) - 1)
ELEMENTWISE(op_hard_swish, x > -3 ? (x < 3 ? x * (x + 3) / 6 : x) : 0)

// Copies in ascending order, so `out` may overlap the start of `in`.
static void op_move(float *out, const float *in, int count) {
  const float *const end = in + count;
  do *out++ = *in++;
  while (in != end);
}

// Eight sums share each input, and skip the zeros that a ReLU leaves.
#define ACCUMULATE(Weight, weights)                                                   \
  const Weight *w = weights + first * layer->inputs;                                  \
  for (const float *next = in; next != end; w += 8) {                                 \
    const float x = *next++;                                                          \
    if (x == 0) continue;                                                             \
    s0 += x * w[0], s1 += x * w[1], s2 += x * w[2], s3 += x * w[3];                   \
    s4 += x * w[4], s5 += x * w[5], s6 += x * w[6], s7 += x * w[7];                   \
  }

// A dense layer on rows that begin `stride` apart. Rows that overlap make it a convolution.
static void op_dense(float *out, const float *in, int rows, int stride, const Layer *layer) {
  const float low = layer->low, high = layer->high;
  for (; rows > 0; in += --rows ? stride : 0) {
    const float *const end = in + layer->inputs;
    const float *scale = layer->scale, *bias = layer->bias;
    for (int first = 0; first < layer->outputs; first += 8) {
      float s0 = 0, s1 = 0, s2 = 0, s3 = 0, s4 = 0, s5 = 0, s6 = 0, s7 = 0;
      if (layer->int8) {
        ACCUMULATE(int8_t, layer->int8)
      } else {
        ACCUMULATE(float, layer->float32)
      }
      const float sums[8] = {s0, s1, s2, s3, s4, s5, s6, s7};
      const int count = layer->outputs - first < 8 ? layer->outputs - first : 8;
      for (int i = 0; i < count; i++) {
        const float y = sums[i] * *scale++ + *bias++;
        *out++ = y > low ? (y < high ? y : high) : low;
      }
    }
  }
}

static void op_softmax(float *out, const float *in, int rows, int count) {
  for (; rows > 0; rows--, in += count, out += count) {
    float peak = in[0], total = 0;
    for (int i = 1; i < count; i++) peak = in[i] > peak ? in[i] : peak;
    for (int i = 0; i < count; i++) total += out[i] = compute_exp(in[i] - peak);
    for (int i = 0; i < count; i++) out[i] /= total;
  }
}
