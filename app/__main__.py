"""`python -m app COMMAND`."""

from scaleproof.__main__ import main

if __name__ == "__main__":
    main()
