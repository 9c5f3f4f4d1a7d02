"""Celery's settings. The ledger gives every guarantee, so Celery only has to deliver wake-ups and keep running."""

import warnings
from typing import Any

from celery.exceptions import CPendingDeprecationWarning
from kombu import Exchange, Queue
from kombu.transport.virtual import QoS

from dumpline.blobs.redis_client import connect, key_prefix
from dumpline.config.settings import Settings
from dumpline.submit.broker import QUEUE


def adjust(worker: Any) -> None:
    """What Celery has no setting for."""
    # These write to Redis, as do remote control, declaring a queue and emulating acknowledgements. With them all off,
    # a worker can start and run on a full Redis.
    worker.options.update(without_gossip=True, without_mingle=True, without_heartbeat=True)
    # Each lost connection would leave a file of undelivered wake-ups, and a notice about a default that is set below.
    QoS.restore_at_shutdown = False
    warnings.filterwarnings("ignore", category=CPendingDeprecationWarning)


def celery_options(settings: Settings) -> dict[str, Any]:
    # Celery gets the URL in pieces: it reads options differently, and by default trusts any TLS certificate.
    server = connect(settings.broker).connection_pool.connection_kwargs
    tls = {name: value for name, value in server.items() if name.startswith("ssl_")}
    host = f"[{server['host']}]" if ":" in server["host"] else server["host"]
    return {
        "broker_url": f"redis://{host}:{server.get('port', 6379)}/{server.get('db', 0)}",
        "broker_user": server.get("username"),
        "broker_password": server.get("password"),
        "broker_use_ssl": settings.broker.startswith("rediss:") and {"ssl_cert_reqs": "required", **tls},
        "broker_transport_options": {
            "global_keyprefix": key_prefix(settings.broker),
            "ack_emulation": False,
            "priority_steps": [0],
            "socket_timeout": server["socket_timeout"],
            "socket_connect_timeout": server["socket_connect_timeout"],
            "socket_keepalive": True,
            "health_check_interval": 5,
        },
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "broker_channel_error_retry": True,
        "accept_content": ["json"],
        "task_queues": [Queue(QUEUE, Exchange(""), QUEUE, no_declare=True)],
        "task_default_queue": QUEUE,
        "task_ignore_result": True,
        # Together, these leave a wake-up in Redis until some process is idle.
        "task_acks_late": True,
        "worker_prefetch_multiplier": 1,
        "worker_enable_prefetch_count_reduction": False,
        "worker_cancel_long_running_tasks_on_connection_loss": False,
        "worker_concurrency": settings.concurrency or "auto",
        "worker_enable_remote_control": False,
        "worker_proc_alive_timeout": 60,
    }
