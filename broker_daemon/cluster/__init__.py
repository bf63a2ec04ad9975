"""Setting up a cluster and checking it: certificates, Mosquitto, credentials and systemd units."""
