"""The benchmark behind ./dev bench interfaces."""
