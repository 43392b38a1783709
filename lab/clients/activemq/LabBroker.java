import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyFactory;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.net.ssl.KeyManagerFactory;
import org.apache.activemq.RedeliveryPolicy;
import org.apache.activemq.broker.BrokerPlugin;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.SslContext;
import org.apache.activemq.broker.region.policy.IndividualDeadLetterStrategy;
import org.apache.activemq.broker.region.policy.PolicyEntry;
import org.apache.activemq.broker.region.policy.PolicyMap;
import org.apache.activemq.broker.region.policy.RedeliveryPolicyMap;
import org.apache.activemq.broker.util.RedeliveryPlugin;
import org.apache.activemq.plugin.StatisticsBrokerPlugin;
import org.apache.activemq.security.SimpleAuthenticationPlugin;
import org.apache.activemq.store.kahadb.KahaDBPersistenceAdapter;

/**
 * A broker with KahaDB, a login and 64 MB. Queues under {@code own.} and {@code odd.} have a dead-letter queue each, and those under
 * {@code small.} have 1 MB and {@code tiny.} 200 KB. Arguments: its folder, its port and its TLS port.
 */
public final class LabBroker {
    private LabBroker() {}

    private static SslContext tls(Path folder) throws Exception {
        var pem = Files.readString(folder.resolve("server.key")).replaceAll("-----[A-Z ]+-----", "");
        var key = KeyFactory.getInstance("EC").generatePrivate(new PKCS8EncodedKeySpec(Base64.getMimeDecoder().decode(pem)));
        var store = KeyStore.getInstance("PKCS12");
        store.load(null, null);
        try (var file = Files.newInputStream(folder.resolve("server.pem"))) {
            var chain = new Certificate[] {CertificateFactory.getInstance("X.509").generateCertificate(file)};
            store.setKeyEntry("server", key, new char[0], chain);
        }
        var keys = KeyManagerFactory.getInstance("PKIX");
        keys.init(store, new char[0]);
        return new SslContext(keys.getKeyManagers(), null, null);
    }

    private static PolicyMap policies() {
        var own = new PolicyEntry();
        own.setQueue("own.>");
        own.setDeadLetterStrategy(new IndividualDeadLetterStrategy());
        var suffixed = new IndividualDeadLetterStrategy();
        suffixed.setQueuePrefix("");
        suffixed.setQueueSuffix(".bad");
        var odd = new PolicyEntry();
        odd.setQueue("odd.>");
        odd.setDeadLetterStrategy(suffixed);
        var small = new PolicyEntry();
        small.setQueue("small.>");
        small.setMemoryLimit(1 << 20);
        var tiny = new PolicyEntry();
        tiny.setQueue("tiny.>");
        tiny.setMemoryLimit(200 << 10);
        // The broker's own sweep would race with the tests of what a read does to expired entries.
        var unswept = new PolicyEntry();
        unswept.setQueue("unswept.>");
        unswept.setExpireMessagesPeriod(0);
        var policies = new PolicyMap();
        policies.setPolicyEntries(List.of(own, odd, small, tiny, unswept));
        return policies;
    }

    /** Three more rounds, a second apart, for the queue {@code stacked}. */
    private static RedeliveryPlugin redelivery() {
        var policy = new RedeliveryPolicy();
        policy.setQueue("stacked");
        policy.setMaximumRedeliveries(3);
        var policies = new RedeliveryPolicyMap();
        policies.setRedeliveryPolicyEntries(List.of(policy));
        var plugin = new RedeliveryPlugin();
        plugin.setRedeliveryPolicyMap(policies);
        return plugin;
    }

    public static void main(String[] arguments) throws Exception {
        var folder = Path.of(arguments[0]);
        var store = new KahaDBPersistenceAdapter();
        store.setDirectory(folder.resolve("kahadb").toFile());
        store.setJournalMaxFileLength(Integer.getInteger("journal", 4 << 20));
        store.setCleanupInterval(1000);
        var broker = new BrokerService();
        broker.setDataDirectoryFile(folder.toFile());
        broker.setPersistenceAdapter(store);
        broker.getManagementContext().setCreateConnector(false);
        broker.getSystemUsage().getMemoryUsage().setLimit(Long.getLong("memory", 64 << 20));
        broker.setAdvisorySupport(!Boolean.getBoolean("noAdvisories"));
        broker.setEnableStatistics(!Boolean.getBoolean("noCounts"));
        broker.setDestinationPolicy(policies());
        var login = new SimpleAuthenticationPlugin();
        login.setUserPasswords(Map.of("lab", "s3cret-pw"));
        login.setUserGroups(Map.of("lab", Set.of()));
        var users = System.getProperty("users");
        var plugins = new ArrayList<>(List.of(users == null ? new BrokerPlugin[] {login} : LabRights.plugins(users)));
        if (Boolean.getBoolean("statistics")) {
            plugins.add(new StatisticsBrokerPlugin());
        }
        if (Boolean.getBoolean("redelivery")) {
            broker.setSchedulerSupport(true);
            plugins.add(redelivery());
        }
        broker.setPlugins(plugins.toArray(BrokerPlugin[]::new));
        broker.setSslContext(tls(folder));
        broker.addConnector(new URI("ssl://127.0.0.1:" + arguments[2]));
        broker.addConnector(new URI("tcp://127.0.0.1:" + arguments[1]));
        broker.start();
        broker.waitUntilStopped();
    }
}
