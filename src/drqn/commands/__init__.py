"""The commands. They resolve settings and build components; `Config` is not passed to lower layers."""
