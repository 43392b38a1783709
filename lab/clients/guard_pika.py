"""A pika consumer that nacks poison. Arguments: a broker URL and a queue.

It prints each delivery, and gives up on a loop by acknowledging the 30th failure.
"""

import itertools
import sys

import pika

url, queue = sys.argv[1:]
channel = pika.BlockingConnection(pika.URLParameters(url)).channel()
failures = itertools.count(1)
for method, _, body in channel.consume(queue):
    print(f"seen {queue} {body.decode()}\n", end="", flush=True)
    if body == b"poison" and next(failures) < 30:
        channel.basic_nack(method.delivery_tag)
    else:
        channel.basic_ack(method.delivery_tag)
