"""`python -m tfbridge` is the `tfbridge` command."""

import sys

from tfbridge.cli import main

sys.exit(main())
