import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.TreeMap;
import java.util.concurrent.FutureTask;
import java.util.concurrent.Semaphore;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.command.ActiveMQBytesMessage;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQMapMessage;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.ActiveMQObjectMessage;
import org.apache.activemq.command.ActiveMQStreamMessage;
import org.apache.activemq.command.ActiveMQTextMessage;

/**
 * A JMS application that takes one tab-separated command a line, and ends each answer with {@code done}. It names
 * no JMS interface, whose package differs between ActiveMQ 5 and 6.
 */
public final class LabClient {
    private static final PrintStream OUT = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    private static final int PERSISTENT = 2;
    private static final int AUTO_ACKNOWLEDGE = 1;

    private final ActiveMQConnectionFactory factory;
    private final List<ActiveMQConnection> listeners = new ArrayList<>();
    private final List<String> processed = java.util.Collections.synchronizedList(new ArrayList<>());

    private LabClient(String url) {
        factory = new ActiveMQConnectionFactory("lab", "s3cret-pw", url);
        factory.setTrustedPackages(List.of("java.util", "java.lang"));
    }

    private ActiveMQConnection connect(int redeliveries) throws Exception {
        // A connection shares its factory's policy, so each gets a new one.
        var policy = new org.apache.activemq.RedeliveryPolicy();
        policy.setInitialRedeliveryDelay(0);
        policy.setRedeliveryDelay(0);
        policy.setMaximumRedeliveries(redeliveries);
        factory.setRedeliveryPolicyMap(new org.apache.activemq.broker.region.policy.RedeliveryPolicyMap());
        factory.setRedeliveryPolicy(policy);
        var connection = (ActiveMQConnection) factory.createConnection();
        connection.start();
        return connection;
    }

    private static ActiveMQSession session(ActiveMQConnection connection, boolean transacted) throws Exception {
        return (ActiveMQSession) connection.createSession(transacted, AUTO_ACKNOWLEDGE);
    }

    private static ActiveMQDestination place(String name) {
        return ActiveMQDestination.createDestination(name, ActiveMQDestination.QUEUE_TYPE);
    }

    private static List<ActiveMQMessage> everyType(ActiveMQSession session) throws Exception {
        var bytes = (ActiveMQBytesMessage) session.createBytesMessage();
        bytes.writeBytes(new byte[] {0, -1, 2});
        var map = (ActiveMQMapMessage) session.createMapMessage();
        map.setString("city", "Z\u00fcrich");
        map.setChar("grade", 'A');
        map.setBytes("raw", new byte[] {1, 2});
        var stream = (ActiveMQStreamMessage) session.createStreamMessage();
        stream.writeString("first-in-stream");
        stream.writeShort((short) 7);
        var text = (ActiveMQMessage) session.createTextMessage("{\"note\":\"\u00e9\ud83d\ude00\",\"n\":1}");
        var object = (ActiveMQMessage) session.createObjectMessage(new ArrayList<>(List.of("a", "b")));
        var empty = (ActiveMQMessage) session.createTextMessage("");
        return List.of(text, bytes, map, stream, object, empty, (ActiveMQMessage) session.createMessage());
    }

    private void sendEveryType(String queue) throws Exception {
        var connection = connect(0);
        var session = session(connection, false);
        for (boolean compressed : new boolean[] {false, true}) {
            connection.setUseCompression(compressed);
            for (var message : everyType(session)) {
                Object[] values = {true, (byte) -1, (short) 2, 3, 4L, 5.5f, 6.5, "nul\0 \ud83d\ude00 \ud83d", "x".repeat(70_000), 'c'};
                for (int index = 0; index < values.length; index++) {
                    message.setObjectProperty("p" + index, values[index]);
                }
                message.setIntProperty("long".repeat(70), 1);
                message.setStringProperty("JMSXGroupID", "group");
                message.setIntProperty("JMSXGroupSeq", 9);
                message.setJMSCorrelationID("c".repeat(300));
                message.setJMSReplyTo(place("topic://replies"));
                message.setJMSType("kind");
                session.createProducer(place(queue)).send(message, PERSISTENT, 7, 0);
            }
        }
        connection.close();
    }

    /** Text messages numbered by the property {@code n}, which replaces {@code #} in the body. */
    private void send(String queue, int count, String body, long timeToLive) throws Exception {
        var connection = connect(0);
        var session = session(connection, true);
        var producer = session.createProducer(place(queue));
        for (int number = 0; number < count; number++) {
            var message = session.createTextMessage(body.replace("#", Integer.toString(number)));
            message.setIntProperty("n", number);
            producer.send(message, PERSISTENT, 4, timeToLive);
            if (number % 100 == 99) {
                session.commit();
            }
        }
        session.commit();
        connection.close();
    }

    /** Rolls each batch back until the client dead-letters it. */
    private void rollBack(String queue, int count, int redeliveries) throws Exception {
        var connection = connect(redeliveries);
        var session = session(connection, true);
        var consumer = session.createConsumer(place(queue));
        for (int left = count; left > 0; left -= 200) {
            for (int attempt = 0; attempt <= redeliveries; attempt++) {
                for (int taken = 0; taken < Math.min(left, 200); taken++) {
                    java.util.Objects.requireNonNull(consumer.receive(60_000));
                }
                session.rollback();
            }
        }
        connection.close();
    }

    /** Runs until {@code stop}. It throws on a body that contains {@code poison}, and records the others. */
    private void listen(String source, String poison, int redeliveries) throws Exception {
        var connection = connect(redeliveries);
        var destination = place(source);
        var isTopic = destination.isTopic();
        if (isTopic) {
            connection.close();
            connection = (ActiveMQConnection) factory.createConnection();
            connection.setClientID("subscriber-" + listeners.size());
            connection.start();
        }
        listeners.add(connection);
        var session = session(connection, false);
        var consumer = isTopic
                ? session.createDurableSubscriber((org.apache.activemq.command.ActiveMQTopic) destination, "s")
                : session.createConsumer(destination);
        var pause = new Semaphore(0);
        consumer.setMessageListener(message -> {
            try {
                var text = ((ActiveMQTextMessage) message).getText();
                if (!poison.isEmpty() && text.contains(poison)) {
                    pause.tryAcquire(redeliveries < 0 ? 20 : 0, java.util.concurrent.TimeUnit.MILLISECONDS);
                    throw new IllegalArgumentException("bad order " + message.getIntProperty("n"));
                }
                processed.add(text);
            } catch (IllegalArgumentException failure) {
                throw failure;
            } catch (Exception surprise) {
                throw new IllegalStateException(surprise);
            }
        });
    }

    /** Runs until {@code stop}. It records each message that it is handed, and rolls it back. */
    private void failAlways(String queue, int redeliveries) throws Exception {
        var connection = connect(redeliveries);
        listeners.add(connection);
        var session = session(connection, true);
        session.createConsumer(place(queue)).setMessageListener(message -> {
            try {
                processed.add(((ActiveMQTextMessage) message).getText());
                session.rollback();
            } catch (Exception surprise) {
                throw new IllegalStateException(surprise);
            }
        });
    }

    /** Text messages with a {@code tenant}, or with a body of {@code object} a class that attacks use. */
    private void sendAs(String queue, int count, String body, String tenant) throws Exception {
        var connection = connect(0);
        var session = session(connection, false);
        for (int number = 0; number < count; number++) {
            var message = body.equals("object")
                    ? session.createObjectMessage(new javax.management.BadAttributeValueExpException(null))
                    : session.createTextMessage(body);
            message.setStringProperty("tenant", tenant);
            message.setIntProperty("n", number);
            session.createProducer(place(queue)).send(message);
        }
        connection.close();
    }

    /** Reads an amount, and charges it at {@code port} unless that is 0. Each attempt is recorded as processed. */
    private void charge(String queue, int redeliveries, int port, String selector) throws Exception {
        var connection = connect(redeliveries);
        listeners.add(connection);
        session(connection, false).createConsumer(place(queue), selector).setMessageListener(message -> {
            processed.add(queue);
            try {
                if (message instanceof ActiveMQObjectMessage object) {
                    object.getObject();
                }
                Integer.parseInt(((ActiveMQTextMessage) message).getText());
                if (port != 0) {
                    new java.net.Socket("127.0.0.1", port).close();
                }
            } catch (RuntimeException failure) {
                throw failure;
            } catch (Exception failure) {
                throw new IllegalStateException(failure.toString());
            }
        });
    }

    /** Rolls back the first message for ever, until {@code stop}. */
    private void rollBackEndlessly(String queue) throws Exception {
        var connection = connect(-1);
        connection.getRedeliveryPolicy().setInitialRedeliveryDelay(100);
        connection.getRedeliveryPolicy().setRedeliveryDelay(100);
        listeners.add(connection);
        var session = session(connection, true);
        session.createConsumer(place(queue)).setMessageListener(message -> {
            try {
                session.rollback();
            } catch (Exception failure) {
                throw new IllegalStateException(failure);
            }
        });
    }

    private static String describe(ActiveMQMessage message) throws Exception {
        var isCompressed = message.isCompressed();
        Object body = null;
        if (message instanceof ActiveMQTextMessage text) {
            body = text.getText();
        } else if (message instanceof ActiveMQBytesMessage bytes) {
            var all = new byte[(int) bytes.getBodyLength()];
            bytes.readBytes(all);
            body = Arrays.toString(all);
        } else if (message instanceof ActiveMQMapMessage map) {
            body = List.of(map.getString("city"), map.getChar("grade"), Arrays.toString(map.getBytes("raw")));
        } else if (message instanceof ActiveMQStreamMessage stream) {
            body = List.of(stream.readObject(), stream.readObject());
        } else if (message instanceof ActiveMQObjectMessage object) {
            body = object.getObject();
        }
        var properties = new TreeMap<String, String>();
        for (var name : message.getProperties().keySet()) {
            var value = message.getObjectProperty(name);
            if (!name.startsWith("lazaret_")) {
                properties.put(name, value.getClass().getSimpleName() + value.hashCode());
            }
        }
        return Arrays.asList(message.getClass().getSimpleName(), isCompressed, body, properties, message.getGroupID(),
                message.getGroupSequence(), message.getJMSCorrelationID(), message.getJMSReplyTo(), message.getJMSType(),
                message.getJMSPriority(), message.isPersistent(), message.getJMSRedelivered()).toString();
    }

    private void read(String queue, int count, String selector) throws Exception {
        var connection = connect(0);
        var consumer = session(connection, false).createConsumer(place(queue), selector);
        for (int taken = 0; taken < count; taken++) {
            OUT.println(describe((ActiveMQMessage) consumer.receive(60_000)));
        }
        connection.close();
    }

    /** A transacted consumer dead-letters, unseen, what has been dispatched too often. */
    private void await(String queue) throws Exception {
        var connection = connect(1);
        listeners.add(connection);
        var consumer = session(connection, true).createConsumer(place(queue));
        // It does so only within a receive, which lasts until "stop" closes the connection.
        new Thread(new FutureTask<>(consumer::receive)).start();
    }

    private void obey(String[] words) throws Exception {
        switch (words[0]) {
            case "send" -> send(words[1], Integer.parseInt(words[2]), words[3], Long.parseLong(words[4]));
            case "send-every-type" -> sendEveryType(words[1]);
            case "roll-back" -> rollBack(words[1], Integer.parseInt(words[2]), Integer.parseInt(words[3]));
            case "listen" -> listen(words[1], words[2], Integer.parseInt(words[3]));
            case "fail-always" -> failAlways(words[1], Integer.parseInt(words[2]));
            case "send-as" -> sendAs(words[1], Integer.parseInt(words[2]), words[3], words[4]);
            case "charge" -> charge(words[1], Integer.parseInt(words[2]), Integer.parseInt(words[3]), words[4]);
            case "roll-back-endlessly" -> rollBackEndlessly(words[1]);
            case "await" -> await(words[1]);
            case "read" -> read(words[1], Integer.parseInt(words[2]), words[3]);
            case "processed" -> List.copyOf(processed).forEach(OUT::println);
            case "stop" -> {
                for (var connection : listeners) {
                    connection.close();
                }
                listeners.clear();
            }
            default -> throw new IllegalArgumentException(words[0]);
        }
    }

    public static void main(String[] arguments) throws Exception {
        var client = new LabClient(arguments[0]);
        var commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try {
            for (String line; (line = commands.readLine()) != null; ) {
                client.obey(line.split("\t", -1));
                OUT.println("done");
            }
        } catch (Exception failure) {
            failure.printStackTrace(OUT);
        } finally {
            Runtime.getRuntime().halt(0);
        }
    }
}
