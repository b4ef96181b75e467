//! The contract suite, on MinIO and Kafka.
