//! A delivery limit for RabbitMQ consumers.
