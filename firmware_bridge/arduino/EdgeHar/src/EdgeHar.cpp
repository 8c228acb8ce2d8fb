#include "EdgeHar.h"

// Numbers are copied in memory order: every Arduino core is little-endian, like the wire.

namespace {

const uint8_t VERSION = 1, HELLO = 1, SAMPLES = 2, ACTIVITY = 3, HELLO_HEAD = 7;
const uint32_t HELLO_MICROS = 1000000;
const uint8_t FRAMES_PER_SECOND = 10, MAX_PERIODS_LATE = 3;

uint32_t computeCrc(const uint8_t *bytes, uint8_t size) {
  uint32_t crc = 0xFFFFFFFF;
  while (size--) {
    crc ^= *bytes++;
    for (uint8_t bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320 : 0);
  }
  return ~crc;
}

}  // namespace

bool EdgeHar::begin() {
  size_t helloSize = HELLO_HEAD - 1;  // the last name has no comma
  for (uint8_t i = 0; i < count_; i++) helloSize += sizeof(float) + strlen(channels_[i].name) + 1;
  ready_ = rate_ > 0 && count_ > 0 && helloSize <= MAX_MESSAGE;
  if (!ready_) return false;
  const float period = 1e6f / rate_;
  period_ = period;
  periodFraction_ = (period - period_) * 256;
  sendHello();
  nextDue_ = micros();
  return true;
}

bool EdgeHar::due() {
  const int32_t late = micros() - nextDue_;
  if (!ready_ || late < 0) return false;
  if ((uint32_t)late > MAX_PERIODS_LATE * period_) {  // catching up would send a burst
    const uint32_t missed = late / period_;
    skip(missed);
    nextDue_ += missed * period_;
  }
  const uint16_t fraction = dueFraction_ + periodFraction_;
  nextDue_ += period_ + (fraction >> 8);
  dueFraction_ = fraction;
  return true;
}

void EdgeHar::add(const int16_t *counts) {
  if (!ready_) return;
  if (!batched_) {
    const uint32_t now = micros();
    if (now - lastHello_ >= HELLO_MICROS) sendHello();
    appendBytes(&SAMPLES, 1);
    appendBytes(&helloId_, 2);
    appendBytes(&sequence_, 4);
    appendBytes(&now, 4);
  }
  const uint8_t size = count_ * sizeof(int16_t);
  appendBytes(counts, size);
  sequence_++;
  if (++batched_ * FRAMES_PER_SECOND >= rate_ || outSize_ + size > MAX_MESSAGE) sendFrame();
}

void EdgeHar::skip(uint32_t readings) {
  if (batched_) sendFrame();
  sequence_ += readings;
}

bool EdgeHar::poll() {
  bool received = false;
  for (int next; (next = port_.read()) >= 0;) {
    if (next == 0) {
      received |= inSize_ == ACTIVITY_FRAME && decodeActivity();
      inSize_ = 0;
    } else if (inSize_ < ACTIVITY_FRAME) {
      in_[inSize_++] = next;
    } else {
      inSize_ = ACTIVITY_FRAME + 1;  // too long for an activity frame
    }
  }
  return received;
}

void EdgeHar::appendBytes(const void *bytes, uint8_t size) {
  memcpy(out_ + outSize_, bytes, size);
  outSize_ += size;
}

void EdgeHar::sendHello() {
  appendBytes(&HELLO, 1);
  appendBytes(&VERSION, 1);
  appendBytes(&rate_, 4);
  appendBytes(&count_, 1);
  for (uint8_t i = 0; i < count_; i++) appendBytes(&channels_[i].scale, 4);
  for (uint8_t i = 0; i < count_; i++) {
    if (i) appendBytes(",", 1);
    appendBytes(channels_[i].name, strlen(channels_[i].name));
  }
  helloId_ = computeCrc(out_, outSize_);
  lastHello_ = micros();
  sendFrame();
}

void EdgeHar::sendFrame() {
  const uint32_t crc = computeCrc(out_, outSize_);
  appendBytes(&crc, CRC_SIZE);
  port_.write((uint8_t)0);
  // COBS: each sequence of non-zero bytes is prefixed with its length plus one.
  for (uint16_t start = 0, end; start <= outSize_; start = end + 1) {
    for (end = start; end < outSize_ && out_[end];) end++;
    port_.write((uint8_t)(end - start + 1));
    port_.write(out_ + start, end - start);
  }
  port_.write((uint8_t)0);
  outSize_ = batched_ = 0;
}

bool EdgeHar::decodeActivity() {
  uint16_t position = 0;
  while (position < ACTIVITY_FRAME) {
    const uint8_t step = in_[position];
    in_[position] = 0;
    position += step;
  }
  const uint8_t *message = in_ + 1, size = ACTIVITY_FRAME - 1 - CRC_SIZE;
  uint32_t crc;
  memcpy(&crc, message + size, CRC_SIZE);
  if (position != ACTIVITY_FRAME || crc != computeCrc(message, size)) return false;
  if (message[0] != ACTIVITY) return false;
  memcpy(&activity_, message + 1, 2);
  percent_ = message[3];
  return true;
}
