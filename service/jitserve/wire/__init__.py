"""Values as JSON and as bytes, for the client and all transports. Light to import."""
