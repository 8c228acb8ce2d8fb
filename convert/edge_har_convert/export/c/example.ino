// Recognises activities on the board, and reports each prediction in edge-har's binary protocol.
// On the computer: edge-har record /dev/ttyACM0 --out predictions.csv
#include <$name.h>

#include "EdgeHar.h"

const EdgeHarChannel REPORT[] = {{"label:raw", 1}, {"percent:raw", 1}};
EdgeHar har(Serial, ${NAME}_RATE / ${NAME}_HOP, REPORT, 2);

const unsigned long PERIOD = 1e6f / ${NAME}_RATE + 0.5f;  // in microseconds
unsigned long lastRead;
${name}_state model;

// Replace this with your sensor's driver: $name.h lists the channels and their units.
// As written, it reads an ADXL335 on A0 to A2 of a 3.3 V board, where 1 g is 102 counts.
void readSensor(float *sample) {
  const float ONE_G = $one_g;
  for (int i = 0; i < ${NAME}_CHANNELS; i++) {
    sample[i] = i < 3 ? (analogRead(A0 + i) - 512) * ONE_G / 102 : 0;
  }
}

void setup() {
  Serial.begin(115200);
  unsigned long microseconds;
  while (!${name}_self_test(&model, micros, &microseconds)) {
    Serial.println("The self-test fails");
    delay(1000);
  }
  Serial.print("The self-test passes. Microseconds a prediction: ");
  Serial.println(microseconds);
  har.begin();
  lastRead = micros();
}

void loop() {
  if (micros() - lastRead < PERIOD) return;
  lastRead += PERIOD;
  float sample[${NAME}_CHANNELS];
  readSensor(sample);
  if (!${name}_push(&model, sample)) return;
  const float confidence = model.label == ${NAME}_UNSURE ? 0 : model.scores[model.label];
  const int16_t prediction[] = {int16_t(model.label), int16_t(100 * confidence + 0.5f)};
  har.add(prediction);
}
