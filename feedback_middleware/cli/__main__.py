import sys

from feedback_middleware.cli._main import main

sys.exit(main())
