"""The ordering of uploads and downloads, on fake streams that defer all work until it is synchronized."""

from types import SimpleNamespace

import numpy as np

from tiledist_kernels.cuda import downloads, uploads


class Stream:
    def __init__(self, non_blocking=False):
        self.queue, self.completed_count = [], 0

    def record(self):
        return Event(self, len(self.queue))

    def wait_event(self, event):
        self.queue.append(event.synchronize)


class Event:
    def __init__(self, stream, position):
        self.stream, self.position = stream, position

    @property
    def done(self):
        return self.stream.completed_count >= self.position

    def synchronize(self):
        while not self.done:
            self.stream.completed_count += 1
            self.stream.queue[self.stream.completed_count - 1]()


def test_uploads_are_ordered_and_do_not_block_on_a_kernel(monkeypatch):
    compute_stream = Stream()

    class DeviceArray(np.ndarray):
        def set(self, source, stream):
            stream.queue.append(lambda: np.copyto(self, source))

        def __setitem__(self, key, source):
            compute_stream.queue.append(lambda: np.copyto(self[key], source))

    cuda = SimpleNamespace(Stream=Stream, get_current_stream=lambda: compute_stream, alloc_pinned_memory=bytearray)
    cupy = SimpleNamespace(cuda=cuda, empty=lambda shape, dtype: np.zeros(shape, dtype).view(DeviceArray))
    monkeypatch.setattr(uploads, "SLOT_BYTES", 64)
    uploader, blocks = uploads.Uploader(cupy), np.random.default_rng(0).random((5, 11, 5))
    uploaded = [uploader.upload(block) for block in blocks]
    compute_stream.queue.append(lambda: None)
    compute_stream.record().synchronize()
    np.testing.assert_array_equal(uploaded, blocks)

    compute_stream.queue.append(lambda: None)
    kernel = compute_stream.record()
    second_upload = uploader.upload(blocks[0])
    assert not kernel.done
    compute_stream.record().synchronize()
    np.testing.assert_array_equal(second_upload, blocks[0])


def test_download_waits_only_for_earlier_kernels():
    compute_stream, copy_stream, values = Stream(), Stream(), np.zeros((3, 5), "f4")

    def get(stream, out, blocking):
        assert not blocking
        stream.queue.append(lambda: np.copyto(out, values))

    array = SimpleNamespace(get=get, nbytes=values.nbytes, size=values.size, shape=values.shape, dtype=values.dtype)
    cupy = SimpleNamespace(
        cuda=SimpleNamespace(get_current_stream=lambda: compute_stream, alloc_pinned_memory=bytearray)
    )
    compute_stream.queue.append(lambda: values.fill(7))
    download = downloads.Download(cupy, array, copy_stream)
    compute_stream.queue.append(lambda: None)
    next_kernel = compute_stream.record()
    np.testing.assert_array_equal(download.get_result(), np.full((3, 5), 7, "f4"), strict=True)
    assert not next_kernel.done
