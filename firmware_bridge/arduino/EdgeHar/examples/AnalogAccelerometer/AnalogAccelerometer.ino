// Streams an ADXL335 on A0, A1 and A2 of an Uno, and lights the LED during one activity.
// On the computer: edge-har run pocket /dev/ttyACM0
// For another sensor, change SCALE and the line that reads it.
#include <EdgeHar.h>

const float RATE = 50;
const int16_t LED_ACTIVITY = 1;  // an index in the model's list of labels, from 0

// On 3.3 V the sensor gives 1.65 V at 0 g and 0.33 V per g. The Uno reads 5 V as 1024.
const int16_t ZERO = 338;
const float SCALE = 5.0 / 1024 / 0.33;

const EdgeHarChannel CHANNELS[] = {{"acc_x:g", SCALE}, {"acc_y:g", SCALE}, {"acc_z:g", SCALE}};
EdgeHar har(Serial, RATE, CHANNELS, 3);

void setup() {
  pinMode(LED_BUILTIN, OUTPUT);
  Serial.begin(115200);
  if (!har.begin()) Serial.println("Check RATE and CHANNELS");
}

void loop() {
  if (har.due()) {
    int16_t counts[3];
    for (uint8_t axis = 0; axis < 3; axis++) counts[axis] = analogRead(A0 + axis) - ZERO;
    har.add(counts);
  }
  if (har.poll()) digitalWrite(LED_BUILTIN, har.activity() == LED_ACTIVITY);
}
