//! Each setting, declared once for flag, environment and TOML.
