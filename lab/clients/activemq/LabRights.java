import java.security.Principal;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.activemq.broker.BrokerPlugin;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.security.AuthorizationEntry;
import org.apache.activemq.security.AuthorizationPlugin;
import org.apache.activemq.security.DefaultAuthorizationMap;
import org.apache.activemq.security.SimpleAuthenticationPlugin;

/** Authorization in which a user's name lists its rights, as in {@code read-dlq.write-orders}. User {@code lab} has them all. */
final class LabRights {
    private static final Map<String, String> DESTINATIONS = Map.of(
            "advisories", "topic://ActiveMQ.Advisory.>",
            "dlq", "queue://ActiveMQ.DLQ",
            "orders", "queue://orders",
            "demo", "queue://lazaret-demo.>");

    private record Group(String getName) implements Principal {}

    private LabRights() {}

    private static Set<Object> holders(String right, String destination) {
        return Set.of(new Group("lab"), new Group(right + "-" + destination));
    }

    /** {@code users} are separated by commas. */
    static BrokerPlugin[] plugins(String users) {
        var passwords = new HashMap<String, String>();
        var groups = new HashMap<String, Set<Principal>>();
        for (var user : ("lab," + users).split(",")) {
            passwords.put(user, "s3cret-pw");
            groups.put(user, Arrays.stream(user.split("\\.")).map(Group::new).collect(Collectors.toSet()));
        }
        var login = new SimpleAuthenticationPlugin();
        login.setUserPasswords(passwords);
        login.setUserGroups(groups);
        var rights = new DefaultAuthorizationMap();
        DESTINATIONS.forEach((name, destination) -> {
            var entry = new AuthorizationEntry();
            entry.setReadACLs(holders("read", name));
            entry.setWriteACLs(holders("write", name));
            entry.setAdminACLs(holders("admin", name));
            rights.put(ActiveMQDestination.createDestination(destination, ActiveMQDestination.QUEUE_TYPE), entry);
        });
        return new BrokerPlugin[] {login, new AuthorizationPlugin(rights)};
    }
}
