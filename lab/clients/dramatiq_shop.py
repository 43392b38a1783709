"""A Dramatiq actor with two bugs. Run as a script, it sends some messages and works."""

import os
import threading
from pathlib import Path

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

broker = RabbitmqBroker(url=os.environ["BROKER"])
dramatiq.set_broker(broker)


@dramatiq.actor(queue_name="mail", max_retries=1, min_backoff=10, max_backoff=20)
def send_receipt(order: dict[str, str]) -> None:
    with Path(os.environ["ATTEMPTS"]).open("a") as log:
        print(order["id"], file=log)
    if "@" not in order["email"]:
        raise ValueError(f"order {order['id']} has no address: {order['email']!r}")


if __name__ == "__main__":
    for number in range(7):
        send_receipt.send({"id": str(number)})
    for number, name in enumerate(["north", "south", "east", "west"], start=100):
        send_receipt.send({"id": str(number), "email": name})
    dramatiq.Worker(broker, worker_threads=1, worker_timeout=100).start()
    threading.Event().wait()
