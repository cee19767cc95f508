"""`python -m yesman`, which is also how `accelerate launch -m yesman` starts it."""

from yesman.cli import main

raise SystemExit(main())
