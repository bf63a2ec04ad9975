from broker_daemon.planner.explaining.amounts import listed

__all__ = ["listed"]
