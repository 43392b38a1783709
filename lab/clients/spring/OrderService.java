import java.net.URI;
import java.util.Map;
import org.springframework.amqp.rabbit.config.RetryInterceptorBuilder;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.SimpleMessageListenerContainer;
import org.springframework.amqp.rabbit.listener.adapter.MessageListenerAdapter;
import org.springframework.amqp.rabbit.retry.RepublishMessageRecoverer;
import org.springframework.amqp.support.converter.Jackson2JsonMessageConverter;

/** A Spring AMQP listener with three bugs. Arguments: broker URL, queue, and an error exchange or none. */
public final class OrderService {
    private OrderService() {}

    public void handleMessage(Map<String, Object> order) {
        checkStock(order);
        charge(order);
    }

    private static void checkStock(Map<String, Object> order) {
        if (order.containsKey("sold_out")) {
            throw new IllegalStateException("no stock for order " + order.get("id") + " of '" + order.get("sold_out") + "'");
        }
    }

    private static void charge(Map<String, Object> order) {
        Integer.parseInt(order.get("amount").toString());
    }

    public static void main(String[] arguments) throws InterruptedException {
        var factory = new CachingConnectionFactory(URI.create(arguments[0]));
        var container = new SimpleMessageListenerContainer(factory);
        container.setQueueNames(arguments[1]);
        container.setMessageListener(new MessageListenerAdapter(new OrderService(), new Jackson2JsonMessageConverter()));
        if (arguments.length > 2) {
            var recoverer = new RepublishMessageRecoverer(new RabbitTemplate(factory), arguments[2]);
            container.setAdviceChain(RetryInterceptorBuilder.stateless().maxAttempts(1).recoverer(recoverer).build());
        }
        container.afterPropertiesSet();
        container.start();
        Thread.currentThread().join();
    }
}
