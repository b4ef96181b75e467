//! The engine's log on librdkafka, with MSK discovery and sign-in.
