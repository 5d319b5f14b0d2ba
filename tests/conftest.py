import logging
import os

from hypothesis import settings

# The tests run in several processes, whose OpenMP threads would spin waiting for each other.
os.environ["OMP_NUM_THREADS"] = "1"
# Which test meets a kernel first is a matter of chance.
logging.getLogger("ptheta.compiling").disabled = True

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
