// $notice
#include "${name}_tflite.h"

alignas(16) const unsigned char ${name}_tflite[$size] = {$array};
