import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.DeliverCallback;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import org.springframework.amqp.core.BatchMessageListener;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.listener.AbstractMessageListenerContainer;
import org.springframework.amqp.rabbit.listener.DirectMessageListenerContainer;
import org.springframework.amqp.rabbit.listener.SimpleMessageListenerContainer;

/**
 * Consumers that fail on poison. Arguments: pairs of a broker URL and a queue, whose name up to the first dot is
 * the kind of consumer. Each prints its deliveries, and gives up on a loop by accepting the 30th failure.
 */
public final class Consumers {
    private final String queue;
    private final AtomicInteger failures = new AtomicInteger();

    private Consumers(String queue) {
        this.queue = queue;
    }

    private boolean fails(byte[] bytes) {
        var body = new String(bytes, StandardCharsets.UTF_8);
        System.out.println("seen " + queue + " " + body);
        return body.equals("poison") && failures.incrementAndGet() < 30;
    }

    private void handle(List<Message> batch) {
        if (batch.stream().filter(message -> fails(message.getBody())).count() > 0) {
            throw new IllegalStateException("poison");
        }
    }

    private void startPlain(URI uri) throws Exception {
        var factory = new ConnectionFactory();
        factory.setUri(uri);
        var channel = factory.newConnection().createChannel();
        DeliverCallback answer = (consumer, delivery) -> {
            long tag = delivery.getEnvelope().getDeliveryTag();
            if (fails(delivery.getBody())) {
                channel.basicNack(tag, false, true);
            } else {
                channel.basicAck(tag, false);
            }
        };
        channel.basicConsume(queue, false, answer, consumer -> {});
    }

    private void startSpring(URI uri, String kind) {
        var factory = new CachingConnectionFactory(uri);
        AbstractMessageListenerContainer container = kind.equals("direct")
                ? new DirectMessageListenerContainer(factory)
                : new SimpleMessageListenerContainer(factory);
        container.setQueueNames(queue);
        container.setChannelTransacted(kind.equals("transacted"));
        container.setErrorHandler(error -> {});
        container.setMessageListener(message -> handle(List.of(message)));
        if (kind.equals("batch") && container instanceof SimpleMessageListenerContainer simple) {
            simple.setConsumerBatchEnabled(true);
            simple.setBatchSize(5);
            simple.setReceiveTimeout(100);
            simple.setMessageListener((BatchMessageListener) this::handle);
        }
        container.afterPropertiesSet();
        container.start();
    }

    public static void main(String[] arguments) throws Exception {
        for (int at = 0; at < arguments.length; at += 2) {
            var uri = URI.create(arguments[at]);
            var consumer = new Consumers(arguments[at + 1]);
            var kind = consumer.queue.split("\\.")[0];
            if (kind.equals("java")) {
                consumer.startPlain(uri);
            } else {
                consumer.startSpring(uri, kind);
            }
        }
        Thread.currentThread().join();
    }
}
