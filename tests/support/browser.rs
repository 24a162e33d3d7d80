//! Headless Chromium, driven over WebDriver.

use std::process::Command;

use serde_json::{Value, json};

use super::{Daemon, World, http, post, wait_for, wait_until};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub struct Browser {
    session: String,
    _driver: Daemon,
}

fn call(url: &str, body: Value) -> Result<Value, String> {
    let (status, reply) = post(url, &body.to_string());
    let value = serde_json::from_str::<Value>(&reply).unwrap()["value"].take();
    if status == 200 { Ok(value) } else { Err(value["message"].to_string()) }
}

/// It picks a free IPv6 port, and gives up if that number is taken in IPv4.
fn start_driver(world: &World) -> (Daemon, String) {
    wait_for("chromedriver to find a port", || {
        let driver = world.daemon("chromedriver", Command::new("chromedriver").arg("--port=0"));
        let port = wait_for("chromedriver to start", || {
            let log = driver.log();
            let rest = log.split_once("started successfully on port ").map(|(_, rest)| rest);
            let port = rest.and_then(|rest| Some(rest.split_once('.')?.0.to_owned()));
            (port.is_some() || log.contains("Exiting")).then_some(port)
        })?;
        Some((driver, format!("http://127.0.0.1:{port}/session")))
    })
}

impl Browser {
    /// Signs in as a person would, by the link that `insitu console` prints.
    pub fn signed_in(world: &World, user: &str) -> Self {
        let (driver, url) = start_driver(world);
        let arguments = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1280,1600",
            &format!("--user-data-dir={}", world.path("chromium").display()),
        ];
        let wanted = json!({ "goog:chromeOptions": { "args": arguments }, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let session = call(&url, json!({ "capabilities": { "alwaysMatch": wanted } })).unwrap();
        let session = format!("{url}/{}", session["sessionId"].as_str().unwrap());
        let browser = Self { session, _driver: driver };
        let link = world.start_command(world.command("console").env("INSITU_USER", user)).finish();
        browser.command("url", json!({ "url": link.exits(0).stdout.trim() })).unwrap();
        browser
    }

    fn command(&self, path: &str, body: Value) -> Result<Value, String> {
        call(&format!("{}/{path}", self.session), body)
    }

    #[track_caller]
    pub fn script(&self, script: &str) -> Value {
        self.command("execute/sync", json!({ "script": script, "args": [] })).unwrap()
    }

    /// Waits until the first element that the selector finds shows this text.
    #[track_caller]
    pub fn sees(&self, selector: &str, text: &str) {
        let script = "return document.querySelector(arguments[0])?.innerText ?? ''";
        wait_until(&format!("{text:?} in {selector}"), || {
            let shown =
                self.command("execute/sync", json!({ "script": script, "args": [selector] }));
            shown.is_ok_and(|shown| shown.as_str().is_some_and(|shown| shown.contains(text)))
        });
    }

    #[track_caller]
    fn act_on(&self, selector: &str, action: &str, body: Value) {
        wait_for(selector, || {
            let found =
                self.command("element", json!({ "using": "css selector", "value": selector }));
            let element = found.ok()?[ELEMENT].as_str()?.to_owned();
            self.command(&format!("element/{element}/{action}"), body.clone()).ok()
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act_on(selector, "click", json!({}));
    }

    #[track_caller]
    pub fn type_in(&self, selector: &str, text: &str) {
        self.act_on(selector, "value", json!({ "text": text }));
    }

    pub fn press(&self, key: &str) {
        let strokes = ["keyDown", "keyUp"].map(|stroke| json!({ "type": stroke, "value": key }));
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": strokes });
        self.command("actions", json!({ "actions": [keyboard] })).unwrap();
    }

    pub fn has_focus(&self, selector: &str) -> bool {
        self.script(&format!("return document.activeElement.matches({selector:?})")) == true
    }

    /// Presses Tab until the element has the focus.
    #[track_caller]
    pub fn tab_to(&self, selector: &str) {
        let mut presses = (0..100).map(|_| self.press(TAB));
        assert!(presses.any(|()| self.has_focus(selector)), "Tab never reaches {selector}");
    }

    /// Script errors, and whatever the content security policy had to block.
    #[track_caller]
    pub fn assert_no_errors(&self) {
        assert_eq!(self.command("se/log", json!({ "type": "browser" })).unwrap(), json!([]));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let text = json!({ "script": "return document.body.innerText", "args": [] });
            eprintln!("--- the page\n{:?}", self.command("execute/sync", text));
        }
        let _ = http().delete(&self.session).call();
    }
}
