"""`python -m qtool` is the `qtool` command."""

from _qtool_command import main

if __name__ == "__main__":
    main()
