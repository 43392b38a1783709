"""Celery tasks that retry twice and then reject. Run as a script, it sends some."""

import os
from pathlib import Path

from celery import Celery, Task
from celery.exceptions import Reject
from kombu import Exchange, Queue

app = Celery(broker=os.environ["BROKER"])
app.conf.update(
    task_queues=[
        Queue(
            "tasks",
            Exchange("shop", "direct"),
            routing_key="shop.task",
            queue_arguments={"x-dead-letter-exchange": "dlx"},
        )
    ],
    task_default_queue="tasks",
    task_acks_late=True,
    worker_enable_remote_control=False,
)


def attempt(task: Task, order: int) -> None:
    with Path(os.environ["ATTEMPTS"]).open("a") as log:
        print(task.name, order, task.request.retries, file=log)
    if task.request.retries < 2:
        raise task.retry(countdown=0)
    raise Reject("out of retries", requeue=False)


charge = app.task(attempt, bind=True, name="shop.charge")
ship = app.task(attempt, bind=True, name="shop.ship")

if __name__ == "__main__":
    for number in range(6):
        charge.apply_async([number], exchange="shop", routing_key="shop.task")
    for number in range(3):
        ship.apply_async([number], exchange="shop", routing_key="shop.task")
