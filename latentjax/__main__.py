"""`python -m latentjax`."""

from latentjax.cli.main import main

raise SystemExit(main())
