"""The `covey` command as the soak's boards run it, with any flaws that COVEY_FLAWS names."""

import os
import select
import time

from covey.main import main
from tests.soak.broken import FLAWS

# libfaketime 0.9.10 spoils a sleep on the monotonic clock, which then fails with EINVAL.
time.sleep = lambda seconds: select.select([], [], [], seconds)
for name in os.environ["COVEY_FLAWS"].split():
    FLAWS[name]()
main()
