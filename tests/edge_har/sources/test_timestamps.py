from edge_har.sources.video.timestamps import TimestampMapper


def test_frame_loss_in_short_stall_preserves_timestamp_gap_after_initial_burst():
    """Simulate RTSP, which buffers the last frame before a stall until the next frame arrives."""
    timestamps, arrival_times = [0, 1, 2, 3, 4, 7, 8], [1000, 1000, 1000, 1000, 1004, 1004, 1005]
    capture_times = map(TimestampMapper().map_timestamp, timestamps, arrival_times)
    assert [seconds - 1000 for seconds in capture_times] == timestamps
