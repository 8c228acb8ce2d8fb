// The board's side of edge-har's binary protocol (docs/protocol.md). It uses no heap.
#pragma once

#include <Arduino.h>

struct EdgeHarChannel {
  const char *name;  // with its unit, such as "acc_x:g"
  float scale;       // the size of one count, in that unit
};

class EdgeHar {
 public:
  static const int16_t UNSURE = -1;

  // `channels` must outlive this object.
  EdgeHar(Stream &port, float rate, const EdgeHarChannel *channels, uint8_t count)
      : port_(port), rate_(rate), channels_(channels), count_(count) {}

  // Call it in setup(). False if the rate is not above zero or the channels overflow a hello.
  bool begin();

  // True once a period. Omit it if the sensor sets the sample rate.
  bool due();

  // Add one reading, a count for each channel. Frames are sent about ten times a second.
  void add(const int16_t *counts);

  // Report readings that were missed, as when a sensor's FIFO overflows.
  void skip(uint32_t readings);

  // Read what the host has sent. True if a new prediction has arrived.
  bool poll();

  // The index of the recognised activity among the model's labels, or UNSURE.
  int16_t activity() const { return activity_; }
  uint8_t percent() const { return percent_; }

 private:
  static const uint8_t MAX_MESSAGE = 249, CRC_SIZE = 4, ACTIVITY_FRAME = 9;

  void appendBytes(const void *bytes, uint8_t size);
  void sendHello();
  void sendFrame();
  bool decodeActivity();

  Stream &port_;
  const float rate_;
  const EdgeHarChannel *const channels_;
  const uint8_t count_;

  bool ready_ = false;
  uint32_t period_ = 0, nextDue_ = 0, lastHello_ = 0, sequence_ = 0;
  uint8_t periodFraction_ = 0, dueFraction_ = 0;  // in 256ths of a microsecond
  uint16_t helloId_ = 0;
  uint8_t out_[MAX_MESSAGE + CRC_SIZE], outSize_ = 0, batched_ = 0;
  uint8_t in_[ACTIVITY_FRAME], inSize_ = 0;
  int16_t activity_ = UNSURE;
  uint8_t percent_ = 0;
};
