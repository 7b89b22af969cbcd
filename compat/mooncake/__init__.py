"""Mooncake's names, on Moonwire. docs/migrating.md lists the differences."""
