"""The one logger. Its name is public."""

import logging

log = logging.getLogger("tocsin")
