import _thread
import gc
import os
import signal
import threading
from functools import partial

import pytest


def interrupt_call(call):
    """Interrupt `call(start_timer)`, and return its KeyboardInterrupt."""
    gc.collect()  # Python ignores an interrupt that arrives in the finalizer of an earlier thread
    send_signal = partial(os.kill, os.getpid(), signal.SIGINT)
    timer = threading.Timer(0.2, send_signal if os.name == "posix" else _thread.interrupt_main)
    # A shell's background jobs, as in CI, start with the signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            call(timer.start)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("mcx")]
    return caught.value
