//! Tokens and TLS, with OpenSSL's certificates.

use std::{fs, process::Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{
    support::{
        following::{Follower, get, mock, respond},
        instance::{Instance, eventually},
        logs::ring,
        run,
        tape::file_of,
    },
    tool,
};

const TOKEN: &str = "0f1e2d3c4b5a";

#[test]
#[ignore = "needs OpenSSL"]
fn an_instance_answers_only_over_https_and_to_its_token() {
    let folder = tempfile::tempdir().unwrap();
    let [certificate, key, token, wrong] =
        ["certificate", "key", "token", "wrong"].map(|name| format!("{}/{name}", folder.path().display()));
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=gpu -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    tool("openssl", &request.split(' ').chain(["-out", &certificate, "-keyout", &key]).collect::<Vec<_>>());
    fs::write(&token, format!("\u{feff}{TOKEN}\r\n")).unwrap();
    fs::write(&wrong, &TOKEN[1..]).unwrap();
    let args = ["--share", "--token-file", &token, "--tls-cert", &certificate, "--tls-key", &key];
    let instance = Instance::start_on(ring(4, 20, None), &args, Stdio::null());
    let url = format!("https://{}", instance.address);
    let trusting = ["explain", &url, "--tls-ca", &certificate, "--token-file"];
    eventually("it answers", || (run(&[&trusting[..], &[&token]].concat()).0 == 0).then_some(()));

    for (args, remedy) in [
        (&[&trusting[..], &[&wrong]].concat()[..], "--token-file"),
        (&trusting[..4], "--token-file"),
        (&["explain", &url, "--token-file", &token], "--tls-ca"),
        (&["explain", &instance.address], &instance.address),
        (&["explain", &url, "--token-file", &key], "more than one word"),
        (&["explain", &url, "--token-file", TOKEN], "no such file"),
        (&["explain", &url, "--tls-ca", &token], "BEGIN CERTIFICATE"),
        (&["demo", "--listen", "0", "--tls-cert", &certificate, "--tls-key", &token], "BEGIN PRIVATE KEY"),
    ] {
        let (status, output) = run(args);
        let said = format!("{output:?}");
        assert!(status == 1 && said.contains(remedy) && !said.contains(&TOKEN[1..]), "{args:?}: {said}");
    }
}

#[test]
#[ignore = "slow"]
fn the_page_takes_the_token_and_prometheus_and_the_instances_each_get_their_own() {
    let (sender, requests) = std::sync::mpsc::channel();
    let to_instance = sender.clone();
    let instance = mock(move |request, _| _ = to_instance.send(request));
    let prometheus = mock(move |request, client| {
        let target = format!(
            r#"{{"scrapeUrl":"http://{instance}/metrics","labels":{{"job":"ibwatch"}},"health":"down"}}"#
        );
        respond(&client, &format!(r#"{{"data":{{"activeTargets":[{target}],"result":[]}}}}"#));
        let _ = sender.send(request);
    });
    let files = [file_of(TOKEN.as_bytes()), file_of(b"of-prometheus")];
    let [token, other] = files.each_ref().map(|file| file.path().to_str().unwrap());
    let follower = Follower::start(&[
        "--prometheus",
        &prometheus,
        "--token-file",
        token,
        "--prometheus-token-file",
        other,
    ]);
    for request in requests.iter().take(3) {
        let expected = if request.starts_with("GET /summary") { TOKEN } else { "of-prometheus" };
        assert!(request.contains(&format!("authorization: Bearer {expected}\n")), "{request}");
    }

    let login = BASE64_STANDARD.encode(format!("anyone:{TOKEN}"));
    for (route, authorization, status) in [
        ("/", String::new(), "401"),
        ("/", format!("Bearer {TOKEN}0"), "401"),
        ("/", format!("Bearer {TOKEN}"), "200"),
        ("/", format!("Basic {login}"), "200"),
        ("/metrics", String::new(), "200"),
    ] {
        let response = get(&follower.address, route, &format!("Authorization: {authorization}\r\n"));
        assert!(response.split(' ').nth(1) == Some(status) && !response.contains(TOKEN), "{response}");
        assert!(
            route != "/"
                || status != "200"
                || response.contains("<h1>No verdict, but 1 of 1 source could not be read"),
            "{response}"
        );
    }
}
