import sys

from rollsift.pipelines.cli import main

sys.exit(main())
