"""These plugins let PanDA's Harvester submit, monitor and kill its workers through the tracker.

They use only the public Python API, and do not import Harvester. See docs/harvester.md.
"""

from tracker.harvester.monitor import Monitor
from tracker.harvester.submitter import Submitter
from tracker.harvester.sweeper import Sweeper

__all__ = ["Monitor", "Submitter", "Sweeper"]
