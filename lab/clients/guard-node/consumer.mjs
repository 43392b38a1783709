// An amqplib consumer that nacks poison. Arguments: a broker URL and a queue.
// It prints each delivery, and gives up on a loop by acknowledging the 30th failure.

import { argv, stdout } from "node:process";
import amqp from "amqplib";

const [url, queue] = argv.slice(2);
const channel = await (await amqp.connect(url)).createChannel();
let failures = 0;
await channel.consume(queue, (message) => {
  const body = message.content.toString();
  stdout.write(`seen ${queue} ${body}\n`);
  if (body === "poison" && ++failures < 30) {
    channel.nack(message);
  } else {
    channel.ack(message);
  }
});
