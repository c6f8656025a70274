<!-- Metres, with the table top at z = 0. Every geom is a box, which the cameras rely on.
     Geom groups: 0 fixed, 1 moving, 2 moving and hidden from the wrist camera, 3 fixed and hidden from it.
     Geoms that are only drawn get bodies of their own: MuJoCo 3.3 casts no ray outside a body's solid geoms.
     Only the blocks are coloured, so that a few pixels are enough to tell them from the fixtures. -->
<mujoco model="tabletop">
  <compiler angle="radian"/>
  <option timestep="0.01" tolerance="1e-6"/>
  <default>
    <geom type="box" contype="1" conaffinity="0" friction="0.4" solimp="0.95 0.99 0.001"/>
    <joint type="slide" solimplimit="0.95 0.99 0.001"/>
    <default class="drawn"><geom contype="0"/></default>
    <default class="block">
      <geom size="0.02 0.02 0.02" mass="0.05" conaffinity="1" group="1"/>
    </default>
    <default class="arm"><geom contype="0" group="2" mass="0.02" rgba="0.85 0.86 0.9 1"/></default>
    <default class="finger">
      <joint range="0 0.05" armature="0.2" damping="12"/>
      <geom conaffinity="1" contype="0" friction="1.2" mass="0.02" group="2" size="0.005 0.016 0.03" rgba="0.6 0.62 0.66 1"/>
    </default>
    <default class="axis"><joint armature="1.4" damping="100"/></default>
    <default class="fixture"><joint damping="2" armature="0.1" frictionloss="0.5"/></default>
  </default>

  <worldbody>
    <geom name="table" size="0.32 0.3 0.03" pos="0 0.06 -0.03" group="3" rgba="0.62 0.48 0.34 1"/>
    <geom name="cabinet" size="0.06 0.045 0.022" pos="0.1 0.302 0.022" group="3" rgba="0.36 0.25 0.18 1"/>
    <body name="scenery">
      <geom class="drawn" name="floor" size="4 4 0.01" pos="0 0 -0.5" group="3" rgba="0.2 0.22 0.27 1"/>
      <geom class="drawn" name="pad" size="0.04 0.04 0.0005" pos="-0.18 -0.03 0" rgba="0.5 0.5 0.5 1"/>
      <geom class="drawn" name="rail" size="0.075 0.006 0.002" pos="-0.09 0.17 0" group="3" rgba="0.2 0.2 0.2 1"/>
      <geom class="drawn" name="socket" size="0.028 0.028 0.003" pos="0.19 -0.03 0" group="3" rgba="0.15 0.15 0.15 1"/>
      <geom class="drawn" name="lamp_post" size="0.004 0.004 0.04" pos="-0.1 0.3 0.04" group="3" rgba="0.2 0.2 0.2 1"/>
    </body>
    <body name="lamp" pos="-0.1 0.3 0.1">
      <geom class="drawn" name="lamp" size="0.022 0.022 0.022" group="2"/>
    </body>

    <body name="red"><freejoint name="red"/><geom class="block" name="red" rgba="0.95 0.1 0.1 1"/></body>
    <body name="green"><freejoint name="green"/><geom class="block" name="green" rgba="0.1 0.9 0.1 1"/></body>
    <body name="blue"><freejoint name="blue"/><geom class="block" name="blue" rgba="0.1 0.2 1 1"/></body>

    <body name="slider" pos="-0.09 0.17 0.021">
      <joint class="fixture" name="slider" axis="1 0 0" range="-0.05 0.05"/>
      <geom name="slider" size="0.018 0.02 0.019" mass="0.05" group="1" rgba="0.95 0.95 0.95 1"/>
    </body>
    <body name="drawer" pos="0.1 0.21 0.021">
      <joint class="fixture" name="drawer" axis="0 -1 0" range="0 0.06"/>
      <geom name="drawer" size="0.018 0.02 0.019" mass="0.05" group="1" rgba="0.6 0.6 0.6 1"/>
      <body name="tray">
        <geom class="drawn" size="0.004 0.012 0.004" pos="0 0.03 0" mass="0.001" group="2" rgba="0.2 0.2 0.2 1"/>
        <geom class="drawn" size="0.052 0.006 0.018" pos="0 0.046 0" mass="0.001" group="1" rgba="0.7 0.66 0.6 1"/>
        <geom class="drawn" size="0.003 0.04 0.016" pos="-0.049 0.088 0" mass="0.001" group="2" rgba="0.8 0.66 0.48 1"/>
        <geom class="drawn" size="0.003 0.04 0.016" pos="0.049 0.088 0" mass="0.001" group="2" rgba="0.8 0.66 0.48 1"/>
        <geom class="drawn" size="0.049 0.04 0.002" pos="0 0.088 -0.014" mass="0.001" group="2" rgba="0.7 0.56 0.4 1"/>
      </body>
    </body>
    <body name="button" pos="0.19 -0.03 0.012" gravcomp="1">
      <joint name="button" axis="0 0 -1" range="0 0.014" stiffness="100" damping="4" armature="0.1"/>
      <geom name="button" size="0.022 0.022 0.012" mass="0.02" group="1"/>
    </body>

    <!-- The origin of the hand is midway between the fingertips. -->
    <body name="hand" gravcomp="1">
      <joint class="axis" name="x" axis="1 0 0" range="-0.22 0.22"/>
      <joint class="axis" name="y" axis="0 1 0" range="-0.14 0.23"/>
      <joint class="axis" name="z" axis="0 0 1" range="0.01 0.11"/>
      <joint name="yaw" type="hinge" axis="0 0 1" range="-1.6 1.6" armature="0.003" damping="0.2"/>
      <geom class="arm" size="0.061 0.018 0.007" pos="0 0 0.067"/>
      <geom class="arm" size="0.016 0.016 0.014" pos="0 0 0.088" rgba="0.95 0.55 0.15 1"/>
      <geom class="arm" size="0.007 0.007 0.1" pos="0 0 0.2"/>
      <body name="left_finger" pos="-0.005 0 0" gravcomp="1">
        <joint class="finger" name="left_finger" axis="-1 0 0"/>
        <geom class="finger" name="left_finger" pos="0 0 0.03"/>
      </body>
      <body name="right_finger" pos="0.005 0 0" gravcomp="1">
        <joint class="finger" name="right_finger" axis="1 0 0"/>
        <geom class="finger" name="right_finger" pos="0 0 0.03"/>
      </body>
    </body>
  </worldbody>

  <equality><joint joint1="left_finger" joint2="right_finger" solimp="0.95 0.99 0.001"/></equality>

  <!-- A constant force against a joint's damping is a velocity command with a bounded stall force.
       A control of 1 moves 3 cm, or turns 0.4 rad, in one 0.1 s step. -->
  <actuator>
    <motor joint="x" gear="30"/>
    <motor joint="y" gear="30"/>
    <motor joint="z" gear="30"/>
    <motor joint="yaw" gear="0.8"/>
    <motor joint="left_finger" gear="6"/>
    <motor joint="right_finger" gear="6"/>
  </actuator>
</mujoco>
