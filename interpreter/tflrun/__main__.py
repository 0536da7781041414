import sys

from tflrun.cli import main

sys.exit(main())
