import java.net.URI;
import org.apache.activemq.broker.BrokerFactory;

/** The broker that the file in the property {@code xml} defines. It runs in its folder. Arguments: that and its port. */
public final class XmlBroker {
    private XmlBroker() {}

    public static void main(String[] arguments) {
        try {
            BrokerFactory.setStartDefault(false);
            var broker = BrokerFactory.createBroker(new URI("xbean:file:" + System.getProperty("xml") + "?validate=false"));
            broker.getManagementContext().setCreateConnector(false);
            broker.addConnector(new URI("tcp://127.0.0.1:" + arguments[1]));
            broker.start();
            broker.waitUntilStopped();
        } catch (Exception failure) {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }
}
