"""`broker serve`."""

from broker_daemon.cli.common import chosen_config


def serve() -> None:
    """Run the head node's daemon. SIGHUP reloads its settings; stopping it harms no job.

    --config names its settings, by default /etc/broker/daemon.toml.
    """
    import asyncio

    from broker_daemon.bus.service import set_up_logging
    from broker_daemon.config.daemon import DEFAULT_DAEMON_CONFIG
    from broker_daemon.daemon import lifetime

    set_up_logging()
    asyncio.run(lifetime.serve(chosen_config() or DEFAULT_DAEMON_CONFIG))
