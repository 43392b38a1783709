<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>lazaret.lab</groupId>
  <artifactId>guard-java</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.springframework.amqp</groupId>
      <artifactId>spring-rabbit</artifactId>
      <version>${release}</version>
    </dependency>
  </dependencies>
</project>
