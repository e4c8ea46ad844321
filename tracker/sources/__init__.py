"""Sources find jobs in outside services, queues and logs. They do not use the database."""
