"""In Mooncake this module has every name of mooncake.pg, and SGLang imports some from here."""

from mooncake.pg import *  # noqa: F403
