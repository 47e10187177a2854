"""The two clocks, read together."""

import time

from vmi_metrics.adapter.core.history import Moment


def now() -> Moment:
    return Moment(time.monotonic(), time.time())
