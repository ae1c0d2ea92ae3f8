from fetchadd._cli import main

raise SystemExit(main())
